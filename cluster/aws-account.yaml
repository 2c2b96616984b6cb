AWSTemplateFormatVersion: "2010-09-09"
Description: What cluster.yaml needs once in an account - a private bucket, two roles and a network of its own.

Parameters:
  AdminCidr:
    Type: String
    Description: The addresses that may open SSH to the nodes, such as 203.0.113.7/32. At most a /16.
    AllowedPattern: '^(\d{1,3}\.){3}\d{1,3}/(1[6-9]|2\d|3[0-2])$'
  ClusterName:
    Type: String
    Description: cluster_name in cluster.yaml, which also names the roles and the launch template.
    Default: cachedsum
    AllowedPattern: "^[a-z][a-z0-9-]{0,24}$"
  Image:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Description: Ubuntu with an NVIDIA driver. It is looked up when the stack is deployed.
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      LifecycleConfiguration:
        Rules:
          # A worker that is lost in the middle of an upload leaves parts that no listing shows.
          - Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  OnlyOverTls:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: {Ref: Bucket}
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [{"Fn::GetAtt": [Bucket, Arn]}, {"Fn::Sub": "${Bucket.Arn}/*"}]
            Condition: {Bool: {"aws:SecureTransport": "false"}}

  BucketAccess:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: ["s3:ListBucket", "s3:GetBucketLocation"]
            Resource: {"Fn::GetAtt": [Bucket, Arn]}
          - Effect: Allow
            Action: ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
            Resource: {"Fn::Sub": "${Bucket.Arn}/*"}

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: BucketAccess}]

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: "sts:AssumeRole", Principal: {Service: ec2.amazonaws.com}}]
      ManagedPolicyArns: [{Ref: BucketAccess}]
      Policies:
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:Describe*
                Resource: "*"
              - Effect: Allow
                Action: ec2:RunInstances
                Resource: "*"
                Condition:
                  ArnLike:
                    ec2:LaunchTemplate:
                      Fn::Sub: arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${Template}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: "*"
                Condition: {StringEquals: {"ec2:CreateAction": RunInstances}}
              - Effect: Allow
                Action: ["ec2:CreateTags", "ec2:TerminateInstances"]
                Resource: "*"
                Condition: {StringEquals: {"aws:ResourceTag/ray-cluster-name": {Ref: ClusterName}}}
              - Effect: Allow
                Action: iam:PassRole
                Resource: {"Fn::GetAtt": [WorkerRole, Arn]}
              # An account's first spot request creates this role.
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: {StringEquals: {"iam:AWSServiceName": spot.amazonaws.com}}

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {"Fn::Sub": "${ClusterName}-worker"}
      Roles: [{Ref: WorkerRole}]

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: {"Fn::Sub": "${ClusterName}-head"}
      Roles: [{Ref: HeadRole}]

  Network:
    Type: AWS::EC2::VPC
    Properties: {CidrBlock: 10.42.0.0/16, EnableDnsSupport: true, EnableDnsHostnames: true}

  # Nodes have public addresses, to fetch packages and models without a NAT gateway, which is billed by the hour.
  Gateway:
    Type: AWS::EC2::InternetGateway

  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties: {VpcId: {Ref: Network}, InternetGatewayId: {Ref: Gateway}}

  Routes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: {Ref: Network}}

  RouteOut:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties: {RouteTableId: {Ref: Routes}, DestinationCidrBlock: 0.0.0.0/0, GatewayId: {Ref: Gateway}}

  RouteToS3:
    Type: AWS::EC2::VPCEndpoint
    Properties:
      VpcId: {Ref: Network}
      VpcEndpointType: Gateway
      ServiceName: {"Fn::Sub": "com.amazonaws.${AWS::Region}.s3"}
      RouteTableIds: [{Ref: Routes}]

  # Two zones, because one often has no spot GPUs.
  FirstSubnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: {Ref: Network}
      CidrBlock: 10.42.0.0/20
      AvailabilityZone: {"Fn::Select": [0, {"Fn::GetAZs": ""}]}
      MapPublicIpOnLaunch: true

  SecondSubnet:
    Type: AWS::EC2::Subnet
    Properties:
      VpcId: {Ref: Network}
      CidrBlock: 10.42.16.0/20
      AvailabilityZone: {"Fn::Select": [1, {"Fn::GetAZs": ""}]}
      MapPublicIpOnLaunch: true

  FirstSubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: {Ref: FirstSubnet}, RouteTableId: {Ref: Routes}}

  SecondSubnetRoutes:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: {Ref: SecondSubnet}, RouteTableId: {Ref: Routes}}

  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from the administrator, and anything between the nodes
      VpcId: {Ref: Network}
      SecurityGroupIngress: [{IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: {Ref: AdminCidr}}]

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties: {GroupId: {Ref: Nodes}, IpProtocol: "-1", SourceSecurityGroupId: {Ref: Nodes}}

  # cluster.yaml refers to it by name, so nobody has to copy ids into that file.
  Template:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: {Ref: ClusterName}
      LaunchTemplateData:
        ImageId: {Ref: Image}
        SecurityGroupIds: [{Ref: Nodes}]

Outputs:
  Bucket:
    Description: For the data, the cache and the runs.
    Value: {Ref: Bucket}
